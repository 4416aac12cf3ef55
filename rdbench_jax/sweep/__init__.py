"""Many runs from one config, each in a subfolder: their plan, their trials and the choice."""
