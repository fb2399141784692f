"""Studies: train small models that differ in one way, and report which variant is best.

A *variant* is one set of training settings, and a *run* is one variant with one seed. Settings and
stored results call a variant an "arm", as in an experiment. So do the sentence and the table that a
study ends with, because they are stored in study.json.
"""
