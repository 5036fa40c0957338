"""From a trace to ranked findings: a model of facts, rules that read it, and one ranking."""
