"""The machinery of bnb-tied-fp32: which weights are kept (`selection`), `loading` them, and the `casts` around them."""
