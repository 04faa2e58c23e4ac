// Prints a trip as it is written, and last the best of four. The first argument is the server's
// address.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"shortlist"
	pb "shortlist/shortlistv1"
)

type trip struct {
	City   string
	Nights int
}

const schema = `{"type": "object", "required": ["city", "nights"], "properties": {
	"city": {"type": "string", "x-verbatim": true},
	"nights": {"type": "integer", "minimum": 1, "maximum": 30}}}`

func main() {
	flag.Parse()
	request := &pb.GenerateRequest{
		Prompt: &pb.GenerateRequest_Chat{Chat: &pb.Chat{
			Messages: []*pb.Message{{Role: "user", Content: "Three nights in Lisbon"}},
		}},
		N:          new(int32(4)),
		Seed:       new(uint32(1)),
		Constraint: &pb.Constraint{Kind: &pb.Constraint_JsonSchema{JsonSchema: schema}},
	}
	client, err := shortlist.New(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	for partial, err := range shortlist.Partials[trip](context.Background(), client, request) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%t %+v\n", partial.Final, partial.Value)
	}
}
