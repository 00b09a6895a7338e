"""Bad indices and false assertions: what they do, and who hears of them."""
