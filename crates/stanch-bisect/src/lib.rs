//! A pure search, and the histories that it searches.
