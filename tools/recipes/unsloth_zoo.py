UNUSED = ("cut-cross-entropy", "hf-transfer")
