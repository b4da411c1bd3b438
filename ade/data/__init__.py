"""Data: reading users' files, finding overlap with evaluation items, the public corpora and the test beds."""
