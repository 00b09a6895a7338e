"""Every op and dtype at its edge values: arithmetic, conversions and promotion."""
