"""`make gpu-check`: all that only a card can show, in one offline run."""
