"""Training in several processes: launch, collectives and FSDP."""
