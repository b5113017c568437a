"""This package turns jobs and boxes into JSON, and that JSON into text for people.

Start at `jobs.py` and `box.py`, which build what the API returns and `--json` prints. A field may
be added, but never changed or removed. The commands and the web page share `job_text.py` and
`box_text.py`, which read only that JSON. `public.py` takes out what the web page must not show.
"""
