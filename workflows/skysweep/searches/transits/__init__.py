"""The transit search: detrending, dips, periods and vetting."""
