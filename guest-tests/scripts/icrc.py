"""Has scapy compute the ICRC of every RoCEv2 packet in a capture. Usage: icrc.py FILE"""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader


def main() -> int:
    agreed = 0
    for frame, _ in RawPcapReader(sys.argv[1]):
        packet = Ether(frame)
        packet[BTH].icrc = None
        if bytes(packet) != frame:
            print(f"scapy ends {bytes(packet)[-4:].hex()} where the card sent {frame.hex()}")
            return 1
        agreed += 1
    print(f"scapy agrees on {agreed} packets")
    return int(agreed == 0)


if __name__ == "__main__":
    sys.exit(main())
