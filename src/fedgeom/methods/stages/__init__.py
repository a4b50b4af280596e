"""Stages that several methods share. Most methods are built on `rounds.Rounds` or `survey.Survey`."""
