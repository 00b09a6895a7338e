"""What every layer uses: errors, guards, generated code and small helpers.

Nothing here knows of devices or kernels. A *guard* repeats one read of the user's
state, such as a global or an attribute, and says whether it still gives the same value.
"""
