"""The service on a box, and the doctor's checks."""
