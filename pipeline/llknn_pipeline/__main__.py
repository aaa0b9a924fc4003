from llknn_pipeline.cli import main

if __name__ == "__main__":
    main(prog_name="llknn")
