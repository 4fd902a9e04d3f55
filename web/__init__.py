"""The HTML report. Reads storage only."""
