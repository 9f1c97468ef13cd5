"""Ranking over HTTP: `app` has the routes, `service` what they rank with, and `watching` keeps that up to date."""
