"""Writes a recipe that suits a user's languages, text, machine and time."""
