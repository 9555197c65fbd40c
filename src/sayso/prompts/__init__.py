"""From texts and conversations to the tokens that a model is given."""
