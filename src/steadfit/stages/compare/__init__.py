"""The `compare` stage: ranks the runs of each dataset."""
