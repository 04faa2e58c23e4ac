// Classifies a review, and prints the best of four candidates. The first argument is the server's
// address.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"shortlist"
	pb "shortlist/shortlistv1"
)

func main() {
	flag.Parse()
	client, err := shortlist.New(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	response, err := client.Generate(ctx, &pb.GenerateRequest{
		Prompt: &pb.GenerateRequest_Text{Text: "Review: I loved every page.\nSentiment:\n"},
		N:      new(int32(4)),
		Constraint: &pb.Constraint{Kind: &pb.Constraint_Choices{
			Choices: &pb.Choices{Options: []string{"positive", "negative"}},
		}},
		Selection: &pb.Selection{Method: pb.SelectionMethod_SELECTION_METHOD_VOTE},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s (seed %d)\n", response.Best.Text, response.Best.GetSeed())
}
