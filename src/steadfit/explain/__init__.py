"""Why a model gives an answer: the push of each column, the words that mattered, and heat maps."""
