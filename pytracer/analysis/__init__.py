"""From a trace to a report: align the ranks, run the detectors, rank the findings."""
