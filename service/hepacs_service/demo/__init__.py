"""The real service beside a stand-in PACS, to see hepacs work with nothing set up."""
