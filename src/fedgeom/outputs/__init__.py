"""The formats that users store: run, study and model folders, audits and results. Each has one module here."""
