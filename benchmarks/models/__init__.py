"""GPT-2 124M: generating tokens, and reading a long prompt.

Our side is the model in `examples/gpt2`. The *oracle* is transformers: every contender
must produce the same tokens as it does.
"""
