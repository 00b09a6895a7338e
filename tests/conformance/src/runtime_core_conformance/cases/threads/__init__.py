"""Several host threads on one device."""
