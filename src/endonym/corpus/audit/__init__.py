"""The `audit` step, which describes a corpus in a datasheet."""
