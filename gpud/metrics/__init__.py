"""This package builds the Prometheus metrics, with one file for each subject.

Every series is built afresh at each scrape, and only the text of an unchanged metric is used again.
Start reading at `scrape.py`.
"""
