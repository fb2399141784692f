"""What comes before a run: writing a recipe (`init`), forecasting it (`plan`), and a trial."""
