"""The least-squares problem of one patchwork: where its rows are taken, and how they count."""
