import dspy

# The model does not keep to DSPy's own layout, so DSPy asks again for JSON, as it does by default.
dspy.configure(lm=dspy.LM("openai/any"))
assert dspy.Predict("question -> city")(question="?").city == "Oslo"
dspy.configure(lm=dspy.LM("openai/any", model_type="responses"))
assert dspy.Predict("question -> city")(question="?").city == "Oslo"
