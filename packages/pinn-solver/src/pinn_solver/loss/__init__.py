"""The equations and conditions as weighted residuals at sampled points."""
