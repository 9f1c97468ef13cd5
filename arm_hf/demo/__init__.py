"""A page for trying a model: chat, see the ranked replies and why, teach the right one, and edit the glossary."""

from arm_hf.demo.page import build_page, launch

__all__ = ["build_page", "launch"]
