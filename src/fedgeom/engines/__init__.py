"""The engines, which decide where site steps run: in this process, on Ray's workers, or at real sites. Private."""
