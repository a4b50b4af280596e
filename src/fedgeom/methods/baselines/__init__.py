"""The methods that FedRG and GGEUR are compared with, one to a file. Private."""
