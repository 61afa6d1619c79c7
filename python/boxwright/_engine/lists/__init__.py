"""Runs a list of any length on a program for one item, where that is known to give the same results."""
