"""Prometheus collectors, a file for each subject. Series are built afresh at every scrape."""
