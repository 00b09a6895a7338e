"""Write a kernel once in Python, run it on any device, and replay whole steps."""
