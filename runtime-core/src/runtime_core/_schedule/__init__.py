"""`rc.run_schedule`: lists of items over placeholders and variables, for compilers.

An *item* only describes work. A run checks all items and builds a step from them, with
a *stand-in* for each placeholder that has no buffer yet. It then queues the commands,
and gives each stand-in memory for as long as that is needed.
"""
