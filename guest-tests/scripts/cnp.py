"""Sends congestion notifications to a queue pair. Usage: cnp.py HOST COUNT

It asks for the QPN once scapy has loaded, which takes very long in a guest that is under traffic.
"""

import socket
import sys

from scapy.contrib.roce import cnp
from scapy.layers.inet import IP, UDP


def main() -> None:
    address, count = socket.gethostbyname(sys.argv[1]), int(sys.argv[2])
    qpn = int(input("QPN?\n"), 0)
    header = IP(src=socket.gethostbyname("node0-ib"), dst=address, flags="DF", id=7)
    packet = bytes(header / UDP(sport=49152, dport=4791) / cnp(qpn))
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        for _ in range(count):
            raw.sendto(packet, (address, 0))


if __name__ == "__main__":
    main()
