"""The `download` and `preprocess` stages: from a source to audited, split arrays."""
