"""Bytes, and keeping them safe: locations, ranges, atomic files, locks and transactions."""
