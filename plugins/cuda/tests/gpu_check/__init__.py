"""`make gpu-check`: runs the checks that need a real card, without a network."""
