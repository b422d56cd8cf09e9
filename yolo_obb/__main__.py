import sys

from yolo_obb.cli import main

if __name__ == "__main__":
    sys.exit(main())
