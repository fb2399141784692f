"""Tokenised corpora, sequence packing and the data mix."""
