"""Hostfiles, and a cluster of their hosts on one machine."""
