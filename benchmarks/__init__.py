"""Times Quincunx beside other samplers on real posteriors. See README.md in this folder."""
