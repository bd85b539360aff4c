"""Each posterior's model, once per modelling language."""
