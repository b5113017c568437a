"""A box's part in a lab of several. docs/architecture.md says how the pieces fit."""
