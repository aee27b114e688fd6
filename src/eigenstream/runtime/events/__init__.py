"""What is kept and said of each machine: its events, their evidence and their wording."""
