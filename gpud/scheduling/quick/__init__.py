"""Which cards are kept for quick jobs, and which jobs can lend. Start reading at lenders.py."""
