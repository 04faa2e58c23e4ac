"""The caller's CEL: checks that a valid candidate must pass, and an expression to rank by."""
